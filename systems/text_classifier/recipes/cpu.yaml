description: any Hugging Face sequence classifier, named by --set model=NAME
