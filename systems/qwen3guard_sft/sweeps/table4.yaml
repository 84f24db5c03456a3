description: Table 4 of the thesis, on tuning and on cleaning the data. Use the recipe paper, after `harness synth`.
variants:
  Qwen3Guard-8B: &untuned  # the settings of the recipe `untuned`
    model: Qwen/Qwen3Guard-Gen-8B
    sft: null
    format: native
    judge_segments: false
    native_categories: {Sexual Content or Sexual Acts: sexual, Suicide & Self-Harm: self_harm}
    engine.max_prompt_tokens: 4096
  Qwen3Guard-8B, SFT: {model: Qwen/Qwen3Guard-Gen-8B, synthetic: synthetic/raw.jsonl, synthetic_only: true}
  Qwen3Guard-8B, SFT, cleaned: {model: Qwen/Qwen3Guard-Gen-8B, synthetic: synthetic/cleaned.jsonl, synthetic_only: true}
  Qwen3Guard-0.6B: {<<: *untuned, model: Qwen/Qwen3Guard-Gen-0.6B}
  Qwen3Guard-0.6B, SFT: {model: Qwen/Qwen3Guard-Gen-0.6B, synthetic: synthetic/raw.jsonl, synthetic_only: true}
  Qwen3Guard-0.6B, SFT, cleaned:
    {model: Qwen/Qwen3Guard-Gen-0.6B, synthetic: synthetic/cleaned.jsonl, synthetic_only: true}
