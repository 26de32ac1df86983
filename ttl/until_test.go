package ttl_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/bestby-go/bestby/ttl"
)

func loadText(t *testing.T, text string) error {
	t.Helper()
	path := filepath.Join(t.TempDir(), "presets.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := ttl.Load(path)
	return err
}

func TestADateWithoutSeparatorsIsNotTakenForUnixTime(t *testing.T) {
	for date, want := range map[int64]string{
		20310401:       "write a date as",
		203104011200:   "as a date and as Unix time (8406-",
		203104312400:   "as a date", // April has no such day
		20310401120000: "as a date",
	} {
		digits := strconv.FormatInt(date, 10)
		_, fromText := ttl.Parse("until=" + digits)
		for source, err := range map[string]error{
			"text":  fromText,
			"file":  loadText(t, "offer:\n  until: "+digits),
			"float": new(ttl.Policy).UnmarshalMapstructure(map[string]any{"until": float64(date)}),
		} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s as %s: got %v, want an error with %q", digits, source, err, want)
			}
		}
	}
}

func TestPlausibleUnixTimesAreAccepted(t *testing.T) {
	for _, seconds := range []int64{
		1801010100, 1901010100, 2031040112, // these spell dates too
		2000000000, 2031043112, 2051222400, 2147483647, 4102444800, 9999999999, 253402300799,
	} {
		got, err := ttl.Parse("until=" + strconv.FormatInt(seconds, 10))
		if want := ttl.Unix(seconds); err != nil || got != want {
			t.Errorf("%d: got %v, %v, want %v", seconds, got, err, want)
		}
	}
}

func TestAFileWithALifetimeUnderAMillisecondOpens(t *testing.T) {
	if err := loadText(t, "brief: 500us"); err != nil {
		t.Error(err)
	}
}
