package main

import (
	"fmt"
	"reflect"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/codec"
)

// A product has a slice, as most rows do, so a plain assignment does not copy it.
type product struct {
	ID          int64
	SKU         string
	Name        string
	Description string
	Category    string
	Cents       int64
	Stock       int32
	Active      bool
	Updated     time.Time
	Lines       []line
}

type line struct {
	Part  string
	Count int32
	Cents int64
}

const (
	description = "Glazed by hand, with a steel strainer and a lid that stays on while you pour."
	updated     = 1_900_000_000
)

func centsOf(id int64) int64 { return id*7 + 1999 }

var parts = [...]string{"pot", "lid", "steel strainer", "gift box", "care leaflet"}

func lineOf(id int64, n int) line {
	return line{Part: parts[n%len(parts)], Count: int32(n%9 + 1), Cents: id + int64(n)*37}
}

func productOf(id int64, lines int) product {
	p := product{
		ID: id, SKU: "SKU-0000-0000", Name: "Stoneware teapot, 1.2 litres", Category: "kitchen", Description: description,
		Cents: centsOf(id), Stock: 40, Active: true, Updated: time.Unix(updated, 0).UTC(), Lines: make([]line, lines),
	}
	for n := range p.Lines {
		p.Lines[n] = lineOf(id, n)
	}
	return p
}

// verify allocates nothing, since its cost is in every contender's time.
func verify(id int64, lines int, got *product, err error) {
	rightFields := got.ID == id && got.Cents == centsOf(id) && got.Description == description && got.Updated.Unix() == updated
	rightLines := len(got.Lines) == lines && got.Lines[lines-1] == lineOf(id, lines-1)
	if err != nil || !rightFields || !rightLines {
		check(fmt.Errorf("a wrong answer for %d: %+v, %w", id, *got, err))
	}
}

type msgpackCodec struct{}

func (msgpackCodec) Marshal(p product) ([]byte, error) { return msgpack.Marshal(&p) }

func (msgpackCodec) Unmarshal(data []byte) (p product, err error) {
	err = msgpack.Unmarshal(data, &p)
	return p, err
}

// fasterCodec is what the peers are given. bestby keeps its default.
func fasterCodec(lines int) aside.Codec[product] {
	codecs := []aside.Codec[product]{msgpackCodec{}, must(codec.NewCBOR[product](must(codec.New(reflect.TypeFor[product](), true))))}
	var rates [2]float64
	for i := range 6 {
		c := codecs[i%2]
		data := must(c.Marshal(productOf(1, lines)))
		rates[i%2] = max(rates[i%2], measure(1, 50*time.Millisecond, func(*caller) { must(c.Unmarshal(data)) }).rate)
	}
	fmt.Printf("Decoding a row of %d lines takes %.0f ns with msgpack and %.0f ns with CBOR.\n\n", lines, 1e9/rates[0], 1e9/rates[1])
	if rates[0] > rates[1] {
		return codecs[0]
	}
	return codecs[1]
}
