description: Nothing to set
