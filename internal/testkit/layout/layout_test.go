// Package layout tests the repository itself: its imports and its manual.
package layout

import (
	"go/build"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	root   = "../../.."
	module = "github.com/bestby-go/bestby/"
)

func TestImportsRunOneWay(t *testing.T) {
	// A package may import those on later lines, and no driver unless it is one.
	layers := [][]string{
		{"backend/dial"},
		{"backend/goredis", "backend/memcached", "internal/endpoint"},
		{"aside/asidescs"},
		{"aside", "aside/outbox", "backend/memory", "backend/backendtest", "internal/coalesce"},
		{"internal/cache", "internal/store"},
		{"internal/invalidate", "internal/admit", "internal/local"},
		{"internal/keyspace"},
		{"internal/entry", "internal/codec", "internal/report", "internal/task", "negative", "ttl"},
		{"backend", "backend/internal/socket"},
	}
	for i, layer := range layers {
		for _, name := range layer {
			allowed := slices.Concat(layers[i+1:]...)
			if strings.HasPrefix(name, "backend/") { // a backend holds no policy
				allowed = []string{"backend", "backend/internal/socket", "internal/coalesce", "internal/task"}
			}
			if name == "backend/dial" {
				allowed = []string{"backend", "backend/goredis", "backend/memcached", "backend/memory", "internal/endpoint"}
			}
			usesRedis := slices.Contains([]string{"backend/goredis", "backend/dial", "internal/endpoint"}, name)
			pkg, err := build.ImportDir(filepath.Join(root, name), 0)
			if err != nil {
				t.Fatal(err)
			}
			for _, path := range pkg.Imports {
				own, isOwn := strings.CutPrefix(path, module)
				if isOwn && !slices.Contains(allowed, own) || path == "unsafe" ||
					strings.Contains(path, "go-redis") && !usesRedis || strings.Contains(path, "gomemcache") && name != "backend/memcached" {
					t.Errorf("%s imports %s", name, path)
				}
			}
		}
	}
}

func files(t *testing.T, extension string) map[string]string {
	texts := map[string]string{}
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, _ fs.DirEntry, err error) error {
		if err == nil && filepath.Ext(path) == extension {
			var text []byte
			text, err = os.ReadFile(filepath.Join(root, path))
			texts[path] = string(text)
		}
		return err
	})
	if err != nil || len(texts) == 0 {
		t.Fatal("no files: ", err)
	}
	return texts
}

func squeezed(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestCodeInTheManualIsQuotedFromTestedFiles(t *testing.T) {
	var tested string
	for _, extension := range []string{".go", ".yaml"} {
		for path, text := range files(t, extension) {
			if strings.HasPrefix(path, "examples/") || strings.HasSuffix(path, "example_test.go") || strings.Contains(path, "testdata/") {
				tested += squeezed(text)
			}
		}
	}
	for page, text := range files(t, ".md") {
		for _, block := range regexp.MustCompile("(?s)```(?:go|yaml)\r?\n(.*?)```").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(tested, squeezed(block[1])) {
				t.Errorf("%s has code that no example has:\n%s", page, block[1])
			}
		}
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[)#]`).FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(root, filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
