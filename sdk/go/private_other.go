//go:build !unix

package sdk

import "syscall"

func ownSession() *syscall.SysProcAttr { return nil }
