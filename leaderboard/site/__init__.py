"""The leaderboard as one static page."""
