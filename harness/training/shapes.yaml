# The shipped recipes' models, so that a dry run needs no network. For any other model, config.json is read.
Qwen/Qwen2.5-7B-Instruct: {
  hidden_size: 3584, intermediate_size: 18944, num_hidden_layers: 28, num_attention_heads: 28, vocab_size: 152064,
  num_key_value_heads: 4, head_dim: 128, tie_word_embeddings: false, hidden_act: silu}
Qwen/Qwen2.5-32B-Instruct: {
  hidden_size: 5120, intermediate_size: 27648, num_hidden_layers: 64, num_attention_heads: 40, vocab_size: 152064,
  num_key_value_heads: 8, head_dim: 128, tie_word_embeddings: false, hidden_act: silu}
Qwen/Qwen3-1.7B: {
  hidden_size: 2048, intermediate_size: 6144, num_hidden_layers: 28, num_attention_heads: 16, vocab_size: 151936,
  num_key_value_heads: 8, head_dim: 128, tie_word_embeddings: true, hidden_act: silu}
Qwen/Qwen3Guard-Gen-0.6B: {
  hidden_size: 1024, intermediate_size: 3072, num_hidden_layers: 28, num_attention_heads: 16, vocab_size: 151936,
  num_key_value_heads: 8, head_dim: 128, tie_word_embeddings: true, hidden_act: silu}
Qwen/Qwen3Guard-Gen-8B: {
  hidden_size: 4096, intermediate_size: 12288, num_hidden_layers: 36, num_attention_heads: 32, vocab_size: 151936,
  num_key_value_heads: 8, head_dim: 128, tie_word_embeddings: false, hidden_act: silu}
HuggingFaceTB/SmolLM2-135M-Instruct: {
  hidden_size: 576, intermediate_size: 1536, num_hidden_layers: 30, num_attention_heads: 9, vocab_size: 49152,
  num_key_value_heads: 3, head_dim: 64, tie_word_embeddings: true, hidden_act: silu}
google-bert/bert-base-chinese: {
  hidden_size: 768, intermediate_size: 3072, num_hidden_layers: 12, num_attention_heads: 12, vocab_size: 21128}
hfl/chinese-roberta-wwm-ext-large: {
  hidden_size: 1024, intermediate_size: 4096, num_hidden_layers: 24, num_attention_heads: 16, vocab_size: 21128}
BAAI/bge-base-zh-v1.5: {
  hidden_size: 768, intermediate_size: 3072, num_hidden_layers: 12, num_attention_heads: 12, vocab_size: 21128}
BAAI/bge-large-zh-v1.5: {
  hidden_size: 1024, intermediate_size: 4096, num_hidden_layers: 24, num_attention_heads: 16, vocab_size: 21128}
intfloat/multilingual-e5-large: {
  hidden_size: 1024, intermediate_size: 4096, num_hidden_layers: 24, num_attention_heads: 16, vocab_size: 250002}
sentence-transformers/paraphrase-multilingual-mpnet-base-v2: {
  hidden_size: 768, intermediate_size: 3072, num_hidden_layers: 12, num_attention_heads: 12, vocab_size: 250002}
sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2: {
  hidden_size: 384, intermediate_size: 1536, num_hidden_layers: 12, num_attention_heads: 12, vocab_size: 250037}
