"""The server that E2B's code interpreter SDKs call in a sandbox. It runs their cells in IPython kernels."""
