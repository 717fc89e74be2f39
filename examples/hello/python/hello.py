"""pip install ./sdk/python && python examples/hello/python/hello.py"""

from sandboxed import Sandbox

with Sandbox.create("python", name="debug-generated-code") as sandbox:
    result = sandbox.run("""python -c 'print("Hello, World!")'""")
    print(f"{result.output}exit code: {result.exit_code}")
