package codec

import "reflect"

// Flat reports whether assignment gives a value that shares no mutable memory.
func (p *Plan) Flat() bool { return p.root.flat }

// Copyable reports whether Detach and Size work. They do not if the type is recursive, or
// contains an interface or unexported pointers. Only decoding again can clone such a value.
func (p *Plan) Copyable() bool { return p.root.copyable }

// Detach turns a shallow clone of original into a deep one. Both are pointers.
func (p *Plan) Detach(clone, original any) {
	p.root.detach(reflect.ValueOf(clone).Elem(), reflect.ValueOf(original).Elem())
}

func (n *node) detach(v, original reflect.Value) {
	kind := v.Kind()
	if n.flat || kind != reflect.Struct && kind != reflect.Array && v.IsNil() {
		return
	}
	switch kind {
	case reflect.Struct:
		for i := range n.fields {
			if f := n.fields[i].node; !f.flat {
				f.detach(v.Field(i), original.Field(i))
			}
		}
	case reflect.Pointer:
		fresh := addressable(original.Elem())
		n.elem.detach(fresh.Elem(), original.Elem())
		v.Set(fresh)
	case reflect.Map:
		v.Set(reflect.MakeMapWithSize(n.typ, original.Len()))
		key, elem := reflect.New(n.key.typ).Elem(), reflect.New(n.elem.typ).Elem()
		for it := original.MapRange(); it.Next(); {
			key.SetIterKey(it)
			elem.SetIterValue(it)
			if !n.elem.flat {
				n.elem.detach(elem, it.Value())
			}
			v.SetMapIndex(key, elem)
		}
	case reflect.Slice:
		if original.Cap() > 0 {
			v.SetZero()
			v.Grow(max(1, original.Len())) // one allocation, where MakeSlice takes two
			v.SetLen(original.Len())
			reflect.Copy(v, original)
		}
		fallthrough
	default:
		for i := 0; !n.elem.flat && i < v.Len(); i++ {
			n.elem.detach(v.Index(i), original.Index(i))
		}
	}
}

// Size estimates the memory of the value that pointer points to.
func (p *Plan) Size(pointer any) int {
	return int(p.root.typ.Size()) + p.root.indirectSize(reflect.ValueOf(pointer).Elem())
}

// indirectSize is the memory that v refers to, without that of v itself.
func (n *node) indirectSize(v reflect.Value) (size int) {
	switch v.Kind() {
	case reflect.String:
		return v.Len()
	case reflect.Pointer:
		if !v.IsNil() {
			size = int(n.elem.typ.Size()) + n.elem.indirectSize(v.Elem())
		}
	case reflect.Struct:
		for i := range n.fields {
			size += n.fields[i].node.indirectSize(v.Field(i))
		}
	case reflect.Map:
		size = 2 * v.Len() * int(n.key.typ.Size()+n.elem.typ.Size())
		for it := v.MapRange(); it.Next(); {
			size += n.key.indirectSize(it.Key()) + n.elem.indirectSize(it.Value())
		}
	case reflect.Slice:
		size = v.Cap() * int(n.elem.typ.Size())
		fallthrough
	case reflect.Array:
		isNumber := n.elem.typ.Kind() <= reflect.Complex128
		for i := 0; !isNumber && i < v.Len(); i++ {
			size += n.elem.indirectSize(v.Index(i))
		}
	}
	return size
}
