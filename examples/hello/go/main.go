// Run it with `go run .` in this directory.
package main

import (
	"fmt"
	"log"

	"sandboxed/sdk"
)

func main() {
	if err := hello(); err != nil {
		log.Fatal(err)
	}
}

func hello() error {
	sandbox, err := sdk.CreateSandbox("debug-generated-code", sdk.Python)
	if err != nil {
		return err
	}
	defer sandbox.Destroy()

	output, err := sandbox.Run(`python -c 'print("Hello, World!")'`)
	if err != nil {
		return err
	}
	fmt.Printf("%sexit code: %d\n", output.Result, output.ExitCode)
	return nil
}
