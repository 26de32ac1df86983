package ttl

import "errors"

var errTable = errors.New(`ttl: this decoder cannot read a policy from a table; write one string, such as "idle=30m, lifetime=12h"`)

// Some decoders call no method for a table. They look for its keys among the
// struct's exported fields, and report success if they find none, which would
// leave a default in place. The types here make them fail. They take no space.

// This type stops mapstructure before v2.5.0. Policy embeds it with the struct tag squash,
// which only a struct may have, so mapstructure fails with an error that shows the type's
// name. mapstructure reads only the struct tag that its TagName option names, so Policy
// has each common one.
type tableNeedsMapstructureV2_5OrWriteOneString [0]bool //nolint:unused,revive,staticcheck // its name is an error message

// tomlGuard stops pelletier/go-toml, which sets the fields of an embedded struct.
// It has each spelling of each key. That decoder offers no way to catch other keys.
type tomlGuard struct {
	TOMLKey1  refusedKey `toml:"lifetime"`
	TOMLKey2  refusedKey `toml:"idle"`
	TOMLKey3  refusedKey `toml:"until"`
	TOMLKey4  refusedKey `toml:"daily"`
	TOMLKey5  refusedKey `toml:"zone"`
	TOMLKey6  refusedKey `toml:"forever"`
	TOMLKey7  refusedKey `toml:"jitter"`
	TOMLKey8  refusedKey `toml:"refresh_ahead"`
	TOMLKey9  refusedKey `toml:"refresh-ahead"`
	TOMLKey10 refusedKey `toml:"refreshahead"`
	TOMLKey11 refusedKey `toml:"stale_if_error"`
	TOMLKey12 refusedKey `toml:"stale-if-error"`
	TOMLKey13 refusedKey `toml:"staleiferror"`
}

type refusedKey struct{}

func (*refusedKey) UnmarshalText([]byte) error { return errTable }
