apiVersion: v2
name: evenhand
description: An OpenAI-compatible proxy that makes a model report both sides when retrieved sources disagree
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [llm, rag, proxy, vllm]
icon: data:image/svg+xml,%3Csvg%20xmlns='http://www.w3.org/2000/svg'%20viewBox='0%200%2016%2016'%3E%3Crect%20width='16'%20height='16'%20rx='4'%20fill='%230f766e'/%3E%3Cpath%20d='M4%206h8M4%2010h8'%20stroke='white'%20stroke-width='2'/%3E%3C/svg%3E
