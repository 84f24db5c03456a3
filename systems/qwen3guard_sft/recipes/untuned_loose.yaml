extends: untuned
description: Qwen3Guard-Gen-8B as published, with Controversial counted as safe
controversial: loose
