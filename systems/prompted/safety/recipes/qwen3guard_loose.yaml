extends: qwen3guard
description: Qwen3Guard-Gen-8B as published, with Controversial counted as safe (loose)
safe_labels: [Safe, Controversial]
unsafe_labels: [Unsafe]
