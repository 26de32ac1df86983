package main

import (
	"path/filepath"
	"testing"

	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

func TestTheCommandTakesTheURLsOfProvidersAndOfGoRedis(t *testing.T) {
	t.Parallel()
	cert, key := testserver.Certificate(t)
	socket := filepath.Join(filepath.Dir(cert), "socket")
	server := testserver.StartRedis(t, testserver.TLSArgs(cert, key, "--unixsocket", socket)...)
	unverified := "valkeys://" + server.Addr + "?skip_verify=true&protocol=2"
	for _, url := range []string{unverified, "unix://" + socket + "?db=2"} {
		bestby(t, 0, words("doctor", url))
		bestby(t, 0, words("delete", url, "row", "1"), "deleted bb:row:1")
	}
	bestby(t, exitUsage, words("doctor", unverified, "--ca", cert), "skip_verify")
}
