// Package configs tests ttl.Policy inside the configuration libraries that users bring.
package configs

import (
	"strings"
	"testing"

	burntsushi "github.com/BurntSushi/toml"
	"github.com/go-viper/mapstructure/v2"
	"github.com/knadh/koanf/v2"
	pelletier "github.com/pelletier/go-toml/v2"
	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"

	"github.com/bestby-go/bestby/ttl"
)

type config struct{ TTL ttl.Policy }

type reader func(document string, into *config) error

func withViper(format string, fallback any, options ...viper.DecoderConfigOption) reader {
	return func(document string, into *config) error {
		v := viper.New()
		v.SetConfigType(format)
		if fallback != nil {
			v.SetDefault("ttl", fallback)
		}
		if err := v.ReadConfig(strings.NewReader(document)); err != nil {
			return err
		}
		return v.Unmarshal(into, options...)
	}
}

// source is a koanf.Provider of a document in memory.
type source struct {
	document  string
	unmarshal func([]byte, any) error
}

func (s source) ReadBytes() ([]byte, error) { return []byte(s.document), nil }

func (s source) Read() (values map[string]any, err error) {
	err = s.unmarshal([]byte(s.document), &values)
	return values, err
}

func withKoanf(unmarshal func([]byte, any) error, decoder *mapstructure.DecoderConfig) reader {
	return func(document string, into *config) error {
		k := koanf.New(".")
		if err := k.Load(source{document, unmarshal}, nil); err != nil {
			return err
		}
		return k.UnmarshalWithConf("", into, koanf.UnmarshalConf{DecoderConfig: decoder})
	}
}

func withBurntSushi(document string, into *config) error {
	return burntsushi.Unmarshal([]byte(document), into)
}

func withPelletier(document string, into *config) error {
	return pelletier.Unmarshal([]byte(document), into)
}

func withPelletierAndAny(document string, into *config) error {
	var raw struct{ TTL any }
	if err := pelletier.Unmarshal([]byte(document), &raw); err != nil {
		return err
	}
	return into.TTL.UnmarshalTOML(raw.TTL)
}

// outcome is the policy that a document gives, or else a part of its error.
type outcome struct{ document, policy, failure string }

func check(t *testing.T, readers map[string]reader, outcomes []outcome) {
	t.Helper()
	for name, read := range readers {
		for _, want := range outcomes {
			got := config{TTL: ttl.Hot()}
			switch err := read(want.document, &got); {
			case want.failure == "" && (err != nil || got.TTL.String() != want.policy):
				t.Errorf("%s, %q: got %q and error %v, want %q", name, want.document, got.TTL, err, want.policy)
			case want.failure != "" && (err == nil || !strings.Contains(err.Error(), want.failure)):
				t.Errorf("%s, %q: got %q and error %v, want an error with %q", name, want.document, got.TTL, err, want.failure)
			}
		}
	}
}

const sliding = "idle=5m, lifetime=1h"

func TestBothFormsInTOMLReplaceADefault(t *testing.T) {
	check(t, map[string]reader{
		"BurntSushi":               withBurntSushi,
		"pelletier through an any": withPelletierAndAny,
		"viper":                    withViper("toml", nil),
		"koanf":                    withKoanf(pelletier.Unmarshal, nil),
	}, []outcome{
		{document: `other = 1`, policy: ttl.Hot().String()},
		{document: `ttl = "idle=5m, lifetime=1h"`, policy: sliding},
		{document: `ttl = {idle = "5m", lifetime = "1h"}`, policy: sliding},
		{document: "[ttl]\nlifetime = '1h'\njitter = 0.2", policy: "1h, jitter=20%"},
		{document: `ttl.forever = true`, policy: "forever"},
		{document: `ttl.until = 2000000000`, policy: "until=2033-05-18T03:33:20Z"},
		{document: `ttl.until = 2033-06-01T12:00:00-04:00`, policy: "until=2033-06-01T16:00:00Z"},
		{document: `ttl = {until = 2033-06-01T12:00:00, zone = "Asia/Tokyo"}`, policy: "until=2033-06-01T03:00:00Z"},
		{document: `ttl = {until = 2033-06-01, zone = "Asia/Tokyo"}`, policy: "until=2033-05-31T15:00:00Z"},
		{document: `ttl = {daily = 17:30:00, zone = "UTC"}`, policy: "daily=17:30:00, zone=UTC"},
		{document: `ttl.until = 2033-06-01T12:00:00`, failure: "no offset and no zone"},
		{document: `ttl = 300`, failure: "unit is missing"},
		{document: `ttl = ["5m"]`, failure: "not a list"},
		{document: `ttl.lifetime = ["5m"]`, failure: "one value is needed"},
		{document: `ttl.lifetme = "5m"`, failure: `"lifetme" is not a field`},
	})
}

func TestBothFormsInYAMLReplaceADefault(t *testing.T) {
	check(t, map[string]reader{
		"viper":                       withViper("yaml", nil),
		"viper with a default string": withViper("yaml", ttl.Hot().String()),
		"viper with a default Policy": withViper("yaml", ttl.Hot()),
		"koanf":                       withKoanf(yaml.Unmarshal, nil),
	}, []outcome{
		{document: `other: 1`, policy: ttl.Hot().String()},
		{document: `ttl: 5m`, policy: "5m"},
		{document: `ttl: {idle: 5m, lifetime: 1h}`, policy: sliding},
		{document: `ttl: {until: "2033-06-01 12:00:00", zone: Asia/Tokyo}`, policy: "until=2033-06-01T03:00:00Z"},
		{document: `ttl: {until: 2033-06-01 12:00:00, zone: Asia/Tokyo}`, failure: "put the time in quotes"},
		{document: `ttl: {idle: 5m}`, failure: "needs a lifetime"},
	})
}

// DisableUnmarshaler makes mapstructure decode as it did before v2.5.0.
func TestOldMapstructureRefusesATable(t *testing.T) {
	readers := map[string]reader{
		"koanf": withKoanf(yaml.Unmarshal, &mapstructure.DecoderConfig{
			DisableUnmarshaler: true, DecodeHook: mapstructure.TextUnmarshallerHookFunc(),
		}),
	}
	for _, tag := range []string{"mapstructure", "json", "yaml", "toml"} {
		readers["viper with the TagName "+tag] = withViper("yaml", nil, func(c *mapstructure.DecoderConfig) {
			c.DisableUnmarshaler, c.DecodeHook, c.TagName = true, mapstructure.TextUnmarshallerHookFunc(), tag
		})
	}
	check(t, readers, []outcome{
		{document: `ttl: 5m`, policy: "5m"},
		{document: `ttl: {lifetme: 1h}`, failure: "tableNeedsMapstructureV2_5OrWriteOneString"},
		{document: `ttl: {idle: 5m, lifetime: 1h}`, failure: "tableNeedsMapstructureV2_5OrWriteOneString"},
	})
}

func TestPelletierReadsAStringAndRefusesATable(t *testing.T) {
	outcomes := []outcome{
		{document: `ttl = "idle=5m, lifetime=1h"`, policy: sliding},
		{document: `ttl = ""`, policy: ""},
		{document: `ttl = 300`, failure: "unit is missing"},
		{document: `ttl = {idle = "5m", lifetime = "1h"}`, failure: "write one string"},
		{document: `ttl.forever = true`, failure: "write one string"},
		{document: `ttl.until = 2033-06-01T12:00:00Z`, failure: "ttl.refusedKey"},
	}
	for _, key := range strings.Fields(`lifetime Idle until daily zone forever jitter
		refresh_ahead refresh-ahead refreshAhead stale_if_error stale-if-error StaleIfError`) {
		outcomes = append(outcomes, outcome{document: "[ttl]\n" + key + " = '1h'", failure: "write one string"})
	}
	check(t, map[string]reader{"pelletier": withPelletier}, outcomes)
}

func TestStrictPelletierRefusesATableOfMisspeltKeys(t *testing.T) {
	strict := func(document string, into *config) error {
		return pelletier.NewDecoder(strings.NewReader(document)).DisallowUnknownFields().Decode(into)
	}
	check(t, map[string]reader{"strict pelletier": strict}, []outcome{
		{document: `ttl = "idle=5m, lifetime=1h"`, policy: sliding},
		{document: "[ttl]\nlifetme = '1h'", failure: "strict mode"},
	})
}

// pelletier/go-toml v2.2 passes nil for an inline table.
func TestNilTextIsRefusedAndKeepsTheDefault(t *testing.T) {
	policy := ttl.Hot()
	if err := policy.UnmarshalText(nil); err == nil || policy != ttl.Hot() {
		t.Errorf("got %q and error %v, want %q and an error", policy, err, ttl.Hot())
	}
}

func TestAPolicyWrittenAsTOMLReadsBack(t *testing.T) {
	for _, marshal := range []func(any) ([]byte, error){burntsushi.Marshal, pelletier.Marshal} {
		document, err := marshal(config{ttl.Session()})
		if err != nil {
			t.Fatal(err)
		}
		check(t, map[string]reader{"BurntSushi": withBurntSushi, "pelletier": withPelletier},
			[]outcome{{document: string(document), policy: ttl.Session().String()}})
	}
}
