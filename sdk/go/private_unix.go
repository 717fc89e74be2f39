//go:build unix

package sdk

import "syscall"

// ownSession puts the private server out of reach of the terminal's signals.
func ownSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
