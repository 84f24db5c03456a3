"""A guard whose assessments a test supplies."""
