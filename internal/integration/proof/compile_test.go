//go:build unix

package proof

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const programHead = `package main

import (
	"context"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend/memory"
)

func main() { println(%q) }
`

// Each row has a field of its own, or the compiler would share their code.
const programPart = `
type Row# struct {
	ID     int64
	Name   string
	Field# []string
}

func init() {
	ctx := context.Background()
	b, _ := memory.New()
	load := func(context.Context, int64) (Row#, error) { return Row#{}, nil }
	c, _ := aside.NewCache(b, aside.CacheOptions[int64, Row#]{Loader: load, Local: aside.LocalOptions{Size: 1}})
	defer c.Close(ctx)
	c.Load(ctx, 1)
	c.LoadMany(ctx, nil)
	c.Get(ctx, 1, load)
	c.Delete(ctx, 1)
}
`

// buildTime returns the processor time for building a program with so many Cache types.
func buildTime(t *testing.T, types int) time.Duration {
	dir := t.TempDir()
	text := fmt.Sprintf(programHead, rand.Text()) // so that no earlier build is reused
	for i := range types {
		text += strings.ReplaceAll(programPart, "#", fmt.Sprint(i))
	}
	source := filepath.Join(dir, "main.go")
	must(0, os.WriteFile(source, []byte(text), 0o600))
	build := exec.CommandContext(t.Context(), "go", "build", "-o", filepath.Join(dir, "program"), source)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	return build.ProcessState.UserTime() + build.ProcessState.SystemTime()
}

func TestTwentyCacheTypesBuildWithinThreeTimesOne(t *testing.T) {
	if !*long {
		t.Skip("it only measures; use -long")
	}
	buildTime(t, 1) // this builds the library
	one := buildTime(t, 1)
	within(t, fmt.Sprint("20 types, against ", one, " for one"), buildTime(t, 20), 3*one)
}
