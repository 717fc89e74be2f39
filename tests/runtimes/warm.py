from harness import wait_until


def warm_sandbox(api, **fields):
    """From a server whose pool holds one Python sandbox."""
    ready = b'sandboxed_pool_warm{language="python"} 1'
    wait_until(lambda: ready in api.get("/metrics").body, "a warm sandbox")
    return api.create("python", **fields)


def cached_sandbox(api, language, variable):
    def create():
        box = api.create(language)
        if box.sh(f"printf %s ${variable}"):
            return box
        box.destroy()
        return None

    return wait_until(create, f"the cache of {language}", seconds=540)
