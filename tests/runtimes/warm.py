from harness import wait_until


def warm_sandbox(api, **fields):
    """From a server whose pool holds one Python sandbox."""
    ready = b'sandboxed_pool_warm{language="python"} 1'
    wait_until(lambda: ready in api.get("/metrics").body, "a warm sandbox")
    return api.create("python", **fields)
