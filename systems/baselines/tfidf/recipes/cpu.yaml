description: Character n-grams and logistic regression
