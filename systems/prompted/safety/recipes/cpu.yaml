description: SmolLM2-135M-Instruct under the short prompt, for a CPU. Set model to run any other
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompt: short
