description: A guard for tests
