package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/fxamacker/cbor/v2"
)

// Inside an any, the few types that CBOR gives back by itself are stored as they are.
// Each other value is a guest: a CBOR tag that contains the name of its type, and its bytes.
//
// A name is words in prefix order: map[string][]*int is "map string [] * int".
const (
	guestCBORTag = 27

	maxNameWords  = 32
	maxArrayBytes = 1 << 20
)

type guest struct {
	name string
	node *node
}

// wellKnown returns the types that have a word of their own. The words are stored,
// so this list can only grow.
func wellKnown() map[string]reflect.Type {
	types := map[string]reflect.Type{
		"any":              reflect.TypeFor[any](),
		"time.Time":        reflect.TypeFor[time.Time](),
		"time.Duration":    reflect.TypeFor[time.Duration](),
		"json.Number":      reflect.TypeFor[json.Number](),
		"json.RawMessage":  reflect.TypeFor[json.RawMessage](),
		"big.Int":          reflect.TypeFor[big.Int](),
		"big.Rat":          reflect.TypeFor[big.Rat](),
		"net.IP":           reflect.TypeFor[net.IP](),
		"net.HardwareAddr": reflect.TypeFor[net.HardwareAddr](),
		"netip.Addr":       reflect.TypeFor[netip.Addr](),
		"netip.AddrPort":   reflect.TypeFor[netip.AddrPort](),
		"netip.Prefix":     reflect.TypeFor[netip.Prefix](),
	}
	for kind := reflect.Bool; kind <= reflect.String; kind++ {
		if t := basicType(kind); t != nil {
			types[t.Name()] = t
		}
	}
	return types
}

func (c *conversion) packDynamic(value any) (any, error) {
	switch value.(type) {
	case nil, bool, string, int64, float64:
		return value, nil
	}
	defer c.leave()
	err := c.enter()
	if err != nil {
		return nil, err
	}
	if list, _ := value.([]any); list != nil {
		packed := make([]any, len(list))
		for i := 0; i < len(list) && err == nil; i++ {
			packed[i], err = c.packDynamic(list[i])
		}
		return packed, within("[]", err)
	}
	if object, _ := value.(map[string]any); object != nil {
		packed := make(map[string]any, len(object))
		for key, member := range object {
			if packed[key], err = c.packDynamic(member); err != nil {
				break
			}
		}
		return packed, within("[]", err)
	}

	g, err := c.plan.guestOf(reflect.TypeOf(value))
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	err = c.encode(g.node, reflect.ValueOf(value), &data)
	return cbor.Tag{Number: guestCBORTag, Content: []any{g.name, data.Bytes()}}, err
}

// unpackDynamic replaces the guests in what the library has decoded.
func (c *conversion) unpackDynamic(wire any) (_ any, err error) {
	switch wire := wire.(type) {
	case []any:
		for i := 0; i < len(wire) && err == nil; i++ {
			wire[i], err = c.unpackDynamic(wire[i])
		}
	case map[string]any:
		for key, member := range wire {
			if wire[key], err = c.unpackDynamic(member); err != nil {
				break
			}
		}
	case cbor.Tag:
		return c.unpackGuest(wire)
	}
	return wire, within("[]", err)
}

func (c *conversion) unpackGuest(tagged cbor.Tag) (any, error) {
	var g *guest
	var data []byte
	if parts, _ := tagged.Content.([]any); tagged.Number == guestCBORTag && len(parts) == 2 {
		name, _ := parts[0].(string)
		data, _ = parts[1].([]byte)
		g = c.plan.guestNamed(name)
	}
	if g == nil {
		return nil, &flaw{problem: "holds a type that has not been loaded here yet"}
	}
	v := reflect.New(g.node.typ).Elem()
	err := c.decode(g.node, data, v)
	return v.Interface(), err
}

func (p *Plan) guestOf(t reflect.Type) (*guest, error) {
	if known, ok := p.guests.Load(t); ok {
		return known.(*guest), nil
	}
	g := &guest{node: p.nodeOf(t)}
	if err := checkOf(g.node, t.String(), false); err != nil {
		return nil, &flaw{problem: fmt.Sprintf("holds a %v, and %v", t, err)}
	}
	g.name = p.nameOf(t)
	if named := p.guestNamed(g.name); named == nil || named.node.typ != t {
		return nil, &flaw{problem: fmt.Sprintf("holds a %v, which could not be restored inside an any: give it a field of its own type", t)}
	}
	p.guests.Store(t, g)
	return g, nil
}

func (p *Plan) nameOf(t reflect.Type) string {
	for word, known := range wellKnown() {
		if known == t {
			return word
		}
	}
	if t.Name() == "" {
		switch t.Kind() {
		case reflect.Pointer:
			return "* " + p.nameOf(t.Elem())
		case reflect.Slice:
			return "[] " + p.nameOf(t.Elem())
		case reflect.Array:
			return fmt.Sprint(t.Len(), " ", p.nameOf(t.Elem()))
		case reflect.Map:
			return "map " + p.nameOf(t.Key()) + " " + p.nameOf(t.Elem())
		}
	}
	g := &guest{node: p.nodeOf(t)}
	g.name = fmt.Sprintf("%s#%x", strings.ReplaceAll(t.Name(), " ", ""), fingerprint(t.PkgPath()+t.String(), g.node))
	if p.learnsTypes {
		p.guests.LoadOrStore(g.name, g)
	}
	return g.name
}

// guestNamed returns nil for a name that stands for no type that can be stored.
func (p *Plan) guestNamed(name string) *guest {
	if known, ok := p.guests.Load(name); ok {
		return known.(*guest)
	}
	words := strings.SplitN(name, " ", maxNameWords)
	t := p.parseType(&words)
	if t == nil || len(words) > 0 {
		return nil
	}
	g := &guest{name: name, node: p.nodeOf(t)}
	if !g.node.storable {
		return nil
	}
	p.guests.Store(name, g)
	return g
}

// parseType takes one type from the start of words, or returns nil.
func (p *Plan) parseType(words *[]string) reflect.Type {
	if len(*words) == 0 {
		return nil
	}
	word := (*words)[0]
	*words = (*words)[1:]
	if t := wellKnown()[word]; t != nil {
		return t
	}
	if known, ok := p.guests.Load(word); ok {
		return known.(*guest).node.typ
	}

	inner := p.parseType(words)
	length, err := strconv.Atoi(word)
	switch {
	case inner == nil:
	case word == "*":
		return reflect.PointerTo(inner)
	case word == "[]":
		return reflect.SliceOf(inner)
	case word == "map" && inner.Comparable():
		if elem := p.parseType(words); elem != nil {
			return reflect.MapOf(inner, elem)
		}
	case err == nil && length >= 0 && length <= maxArrayBytes/max(1, int(inner.Size())):
		return reflect.ArrayOf(length, inner)
	}
	return nil
}
