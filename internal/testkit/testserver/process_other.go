//go:build !linux

package testserver

import "os/exec"

// Command is exec.Command. Only Linux can tie a process to this one.
func Command(name string, args ...string) *exec.Cmd { return exec.Command(name, args...) }

func dropRoot(*exec.Cmd) {}

func blockForks() (unblock func()) { return func() {} }
