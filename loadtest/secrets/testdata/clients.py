"""Calls the mock API with the library that the argument names. None is told what to trust."""

import os
import sys

API = os.environ["API"]
HEADERS = {"Authorization": "Bearer " + os.environ["API_KEY"]}
CHAT = {"model": "mock", "max_tokens": 10, "messages": [{"role": "user", "content": "What did I send?"}]}

match sys.argv[1]:
    case "requests":
        import requests

        print(requests.get(API + "/hello", headers=HEADERS).text, end="")
    case "httpx":
        import httpx

        for http2 in False, True:
            print(httpx.Client(http2=http2).get(API + "/hello", headers=HEADERS).text, end="")
    case "openai":
        import openai

        create = openai.OpenAI(max_retries=0).chat.completions.create
        print(create(**CHAT).choices[0].message.content)
        print("".join(chunk.choices[0].delta.content for chunk in create(**CHAT, stream=True)))
    case "anthropic":
        import anthropic

        messages = anthropic.Anthropic(max_retries=0).messages
        print(messages.create(**CHAT).content[0].text)
        with messages.stream(**CHAT) as stream:
            print("".join(stream.text_stream))
    case "websockets":
        from websockets.sync.client import connect

        with connect(API.replace("https", "wss") + "/socket", additional_headers=HEADERS) as socket:
            socket.send("ping")
            print(socket.recv())
