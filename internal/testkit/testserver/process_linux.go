package testserver

import (
	"os"
	"os/exec"
	"syscall"
)

// Command is exec.Command for a process that must not outlive this one.
func Command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func dropRoot(cmd *exec.Cmd) {
	const nobody = 65534
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential, cmd.Dir = &syscall.Credential{Uid: nobody, Gid: nobody}, "/"
	}
}

func blockForks() (unblock func()) {
	syscall.ForkLock.RLock()
	return syscall.ForkLock.RUnlock
}
