module hello

go 1.19

require sandboxed/sdk v0.0.0

replace sandboxed/sdk => ../../../sdk/go
