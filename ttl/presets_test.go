package ttl_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/bestby-go/bestby/ttl"
)

func load(t testing.TB, content string) (ttl.Presets, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "presets.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return ttl.Load(path)
}

func TestAVersion1FileOpensWhole(t *testing.T) {
	presets, err := ttl.Load("testdata/presets-v1.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, name := range presets.Names() {
		policy, _ := presets.Get(name)
		got = append(got, name+": "+policy.String())
	}
	want := `captcha: 2m
closing-prices: daily=17:30:00, zone=Europe/Paris
config: 1h, refresh_ahead=25%, stale_if_error=1h
currencies: forever
hot: 1d12h, jitter=5%, refresh_ahead=10%
notice: until=2033-05-18T03:33:20Z
offer: until=2033-06-01T16:00:00Z
session: idle=20m, lifetime=9h`
	if strings.Join(got, "\n") != want {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
	_, err = presets.Get("sesion")
	wantError(t, err, `"sesion"`, "captcha, closing-prices")
}

func TestFilesAsPeopleTypeThem(t *testing.T) {
	for content, want := range map[string]string{
		"":                                      "10m, refresh_ahead=10%",
		"---\n# nothing yet\n":                  "10m, refresh_ahead=10%",
		"hot:\n":                                "10m, refresh_ahead=10%",
		"\ufeffHot:\r\n  LIFETIME: 2 Hours\r\n": "2h, refresh_ahead=10%",
		"hot: {refreshAhead: 0.2}":              "10m, refresh_ahead=20%",
		"hot: {refresh-ahead: 0, jitter: 20 %}": "10m, jitter=20%",
		"hot:\n\tlifetime:\u00a01h":             "1h, refresh_ahead=10%",
		"hot: 1.5h":                             "1h30m, refresh_ahead=10%",
		"hot: 2w":                               "14d, refresh_ahead=10%",
		"hot: 1 hour 30 min":                    "1h30m, refresh_ahead=10%",
		"hot: {lifetime: forever}":              "forever",
		`{"hot": {"daily": "4:00", "zone": "Etc\/UTC"}}`: "daily=04:00:00, zone=Etc/UTC",
		"hot: Forever":                           "forever",
		"hot: {forever: no, lifetime: 1s}":       "1s, refresh_ahead=10%",
		"hot: {daily: 4:00, zone: UTC}":          "daily=04:00:00, zone=UTC",
		"hot: {daily: 23:59:59, zone: UTC}":      "daily=23:59:59, zone=UTC",
		"hot: {until: 2031-04-01, zone: Japan}":  "until=2031-03-31T15:00:00Z",
		"hot: {until: 2031-04-01 00:00 +02:00}":  "until=2031-03-31T22:00:00Z",
		"a: &a {lifetime: 1h}\nhot: {<<: *a}":    "1h, refresh_ahead=10%",
		"hot: session, lifetime=10m":             "idle=10m, lifetime=10m",
		"{\n\t\"hot\": {\n\t\t\"jitter\": 0\n}}": "10m, jitter=0%, refresh_ahead=10%",
	} {
		presets, err := load(t, content)
		if got, _ := presets.Get("hot"); err != nil || got.String() != want {
			t.Errorf("%q: got %q, %v; want %q", content, got, err, want)
		}
	}
}

func TestMistakesNameTheFileThePresetAndTheField(t *testing.T) {
	for fields, want := range map[string][]string{
		"lifetime: 300":                 {"lifetime", "300s?"},
		"lifetime: 3M":                  {"lifetime", "minutes or months"},
		"lifetime: 0":                   {"lifetime", "forever"},
		"lifetime: -5m":                 {"lifetime", "forever"},
		"lifetime: 999999w":             {"lifetime", "292 years"},
		"lifetime: [1h]":                {"lifetime", "one value"},
		"lifetime: ":                    {"lifetime", "missing"},
		"lifetime: 1h, lifetime: 2h":    {"lifetime", "already"},
		"lifetime: 1h, Lifetime: 2h":    {"lifetime", "twice"},
		"lifetime: 1h, forever: true":   {"lifetime and forever"},
		"lifetime: 1h, jitter: 20":      {"jitter", "20%"},
		"lifetime: 1h, zone: UTC":       {"zone"},
		"idle: 1h":                      {"idle", "lifetime"},
		"until: 1956528000000":          {"until", "milliseconds"},
		"until: 20310401":               {"until", "1973"},
		"until: 2031-04-01T00:00:00":    {"until", "disagree"},
		"daily: 4:00":                   {"daily", "disagree"},
		"daily: 4:00, zone: Local":      {"zone", "host"},
		"daily: 4:00, zone: Mars/Tharn": {"zone", "Mars"},
		"lifetim: 1h":                   {"lifetim", "not a field"},
	} {
		_, err := load(t, "offer: {"+fields+"}")
		wantError(t, err, append(want, "presets.yaml", "offer")...)
	}
	var many strings.Builder
	for i := range 1001 {
		fmt.Fprintf(&many, "p%d: 1h\n", i)
	}
	for content, want := range map[string]string{
		"a: 1h\na: 2h":               `"a" already`,
		"a-b: 1h\nA_B: 2h":           "twice",
		"a: [1h]":                    "not a list",
		"a: 1h, forever":             "lifetime and forever",
		"a: 1,5h":                    "comma",
		"a: sesion":                  "hot, session",
		"- 1h":                       "must map names",
		"a: 1h\n---\nb: 1h":          "second document",
		strings.Repeat("#", 1<<20+1): "1 MiB",
		many.String():                "more than 1000",
	} {
		_, err := load(t, content)
		wantError(t, err, "presets.yaml", want)
	}
}

func TestAPolicyIsAFieldOfAnApplicationsConfiguration(t *testing.T) {
	type config struct{ A, B, C ttl.Policy }
	want := config{A: ttl.For(90 * time.Second), B: ttl.Sliding(time.Hour, 48*time.Hour)}
	const text = `{"a": "90s", "b": {"idle": "1h", "lifetime": "2d"}, "c": null}`
	for name, format := range map[string]struct {
		marshal   func(any) ([]byte, error)
		unmarshal func([]byte, any) error
	}{"JSON": {json.Marshal, json.Unmarshal}, "YAML": {yaml.Marshal, yaml.Unmarshal}} {
		written, _ := format.marshal(want)
		for _, data := range []string{text, string(written)} {
			var got config
			if err := format.unmarshal([]byte(data), &got); err != nil || got != want {
				t.Errorf("%s %s: got %v, %v", name, data, got, err)
			}
		}
		wantError(t, format.unmarshal([]byte(`{"a": 300}`), &config{}), "300s?")
	}
	if err := json.Unmarshal([]byte(`"daily=4:00, zone=Europe\/Paris"`), new(ttl.Policy)); err != nil {
		t.Error(err)
	}
}

func TestStringReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		duration := rapid.Map(rapid.Int64Min(1), func(n int64) time.Duration { return time.Duration(n) })
		policy := ttl.For(duration.Draw(t, "lifetime")).WithStaleIfError(duration.Draw(t, "stale")).
			WithJitter(rapid.Float64Range(0, 0.99).Draw(t, "jitter"))
		if got, err := ttl.Parse(policy.String()); err != nil || got != policy {
			t.Fatalf("%v gave %v, %v", policy, got, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"5m", "hot, jitter=20%", "idle=1h, lifetime=1d", "daily=4:00, zone=UTC", "until=2031-04-01 10:00Z"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		policy, err := ttl.Parse(text)
		if err != nil {
			return
		}
		if again, err := ttl.Parse(policy.String()); err != nil || again.String() != policy.String() {
			t.Fatalf("%q gave %v, and that %v, %v", text, policy, again, err)
		}
	})
}

func FuzzLoad(f *testing.F) {
	f.Add("a: &a {lifetime: 1h}\nhot: {<<: *a, jitter: 5%}\nb: forever")
	f.Fuzz(func(t *testing.T, content string) {
		presets, _ := load(t, content)
		for _, name := range presets.Names() {
			if policy, err := presets.Get(name); err != nil || policy.Validate() != nil {
				t.Fatalf("%q: %v, %v", name, policy, err)
			}
		}
	})
}
