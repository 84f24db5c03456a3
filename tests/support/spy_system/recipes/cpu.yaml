description: For tests
