description: Any moderation endpoint, in OpenAI's format by default. It needs --set url=URL, and is sent the texts
