description: OpenAI's moderation endpoint, which is sent the texts
url: https://api.openai.com/v1/moderations
request: {model: omni-moderation-latest, input: "{text}"}
