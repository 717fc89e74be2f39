"""An analyst's agent: loads a CSV once, explores it in a session, and brings back a chart.

pip install ./sdk/python && python examples/analyst/analyst.py chart.png
"""

import base64
import sys
from pathlib import Path

from sandboxed import Sandbox

# What a model might write, one call at a time. The second cell is wrong, and costs nothing.
CELLS = [
    "import pandas as pd\nsales = pd.read_csv('sales.csv')\nsales.shape",
    "sales.groupby('area').revenue.sum()",
    "sales.groupby('region').revenue.sum()",
    "sales.pivot(index='month', columns='region', values='revenue').plot(title='Revenue');",
]


def main(chart: Path) -> None:
    with Sandbox.create("python", name="analyst") as sandbox:
        sandbox.write_file("sales.csv", Path(__file__).with_name("sales.csv").read_bytes())
        for cell in CELLS:
            print(">>>", cell.replace("\n", "\n... "))
            result = sandbox.exec(cell, session="main")
            if result.exception:
                print(f"{result.exception.name}: {result.exception.message}")
            elif not result.success:
                sys.exit(result.error)
            for shown in result.displays:
                print(shown["text/plain"])
                if "image/png" in shown:
                    chart.write_bytes(base64.b64decode(shown["image/png"]))
                    print("Saved as", chart)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "chart.png"))
