package ttl

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxFileSize = 1 << 20
	maxMapping  = 1000 // the YAML package takes quadratic time to look for repeated keys
)

// Presets is a set of named policies. The zero Presets has the four built-in
// ones: session, captcha, config and hot.
type Presets struct {
	fromFile map[string]preset // by folded name
}

type preset struct {
	name   string
	policy Policy
}

func builtIn() map[string]Policy {
	return map[string]Policy{"session": Session(), "captcha": Captcha(), "config": Config(), "hot": Hot()}
}

// Load returns the built-in presets, overridden and extended by a YAML or JSON
// file of at most 1 MiB and 1,000 presets. Each top-level key names a preset,
// and its value is a string for [Parse] or a set of fields. The fields given
// for a built-in preset replace its own, and the rest stay.
func Load(path string) (Presets, error) {
	file, err := os.Open(path)
	if err != nil {
		return Presets{}, prefixed(err)
	}
	defer file.Close()
	presets, err := readPresets(file)
	if err != nil {
		return Presets{}, fmt.Errorf("ttl: %s: %w", path, err)
	}
	return presets, nil
}

func readPresets(r io.Reader) (Presets, error) {
	specs, err := readSpecs(r)
	if err != nil {
		return Presets{}, err
	}
	p := Presets{fromFile: map[string]preset{}}
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		if twin, taken := p.fromFile[fold(name)]; taken {
			return Presets{}, fmt.Errorf("preset %q: it is named twice, also as %q", name, twin.name)
		}
		policy, err := specs[name].applyTo(builtIn()[fold(name)])
		if err != nil {
			return Presets{}, fmt.Errorf("preset %q: %w", name, err)
		}
		p.fromFile[fold(name)] = preset{name: strings.TrimSpace(name), policy: policy}
	}
	return p, nil
}

func readSpecs(r io.Reader) (specs map[string]spec, err error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileSize {
		return nil, errors.New("the file is larger than 1 MiB")
	}
	decoder := yaml.NewDecoder(strings.NewReader(asYAML(data)))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return specs, nil
		} else if err != nil {
			return nil, err
		}
		switch root := document.Content[0]; {
		case root.Tag == "!!null": // an empty document
		case root.Kind != yaml.MappingNode:
			return nil, fmt.Errorf("line %d: the file must map names to policies, as in \"captcha: 3m\"", root.Line)
		case specs != nil:
			return nil, fmt.Errorf("line %d: a second document starts; the presets must be in one", root.Line)
		case oversized(root):
			return nil, fmt.Errorf("there are more than %d presets or fields", maxMapping)
		default:
			if err := root.Decode(&specs); err != nil {
				return nil, err
			}
		}
	}
}

// oversized reports whether a mapping in node has more than maxMapping keys. Content lists
// both keys and values, so it compares with twice that.
func oversized(node *yaml.Node) bool {
	return len(node.Content) > 2*maxMapping || slices.ContainsFunc(node.Content, oversized)
}

// Get returns the preset of that name. Case, hyphens and underscores do not
// matter.
func (p Presets) Get(name string) (Policy, error) {
	if found, ok := p.fromFile[fold(name)]; ok {
		return found.policy, nil
	}
	if policy, ok := builtIn()[fold(name)]; ok {
		return policy, nil
	}
	return Policy{}, fmt.Errorf("ttl: there is no preset %q; the presets are %s", name, strings.Join(p.Names(), ", "))
}

// Names returns the names of all presets, sorted.
func (p Presets) Names() []string {
	names := slices.Collect(maps.Keys(builtIn()))
	for folded, custom := range p.fromFile {
		if _, isBuiltIn := builtIn()[folded]; !isBuiltIn {
			names = append(names, custom.name)
		}
	}
	slices.Sort(names)
	return names
}
