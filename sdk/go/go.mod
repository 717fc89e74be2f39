module sandboxed/sdk

go 1.19
