"""One session, as a test speaks to it."""


class Session:
    def __init__(self, box, language, name=None):
        self.box = box
        self.fields = {"language": language, "session": name or language, "timeout_seconds": 200}

    def __call__(self, code, **fields):
        return self.box.execute(code=code, **self.fields | fields)

    def prints(self, code, **fields):
        return self.box.output(code=code, **self.fields | fields)

    def shows(self, code, **fields):
        result = self(code, **fields)
        assert result["success"], result
        return result.get("displays", [])

    def value(self, code, **fields):
        [bundle] = self.shows(code, **fields)
        return bundle["text/plain"]

    def raises(self, code, **fields):
        result = self(code, **fields)
        assert (result["outcome"], result["exit_code"]) == ("exited", 1), result
        assert not result.get("session_restarted"), result
        return result["exception"]
