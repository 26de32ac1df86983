package main

import (
	"fmt"
	"reflect"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/codec"
)

// product takes about 250 bytes when encoded.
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
}

func productOf(id int64) product {
	return product{
		ID: id, SKU: "SKU-0000-0000", Name: "Stoneware teapot, 1.2 litres", Category: "kitchen",
		Description: "Glazed by hand, with a steel strainer and a lid that stays on while you pour.",
		Cents:       id*7 + 1999, Stock: 40, Active: true, Updated: time.Unix(1_900_000_000, 0).UTC(),
	}
}

func verify(id int64, got *product, err error) {
	if want := productOf(id); err != nil || got.ID != id || got.Cents != want.Cents || got.Description != want.Description || !got.Updated.Equal(want.Updated) {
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
func fasterCodec() aside.Codec[product] {
	codecs := []aside.Codec[product]{msgpackCodec{}, must(codec.NewCBOR[product](must(codec.New(reflect.TypeFor[product](), true))))}
	var rates [2]float64
	for i := range 6 {
		c := codecs[i%2]
		data := must(c.Marshal(productOf(1)))
		rates[i%2] = max(rates[i%2], measure(1, 50*time.Millisecond, func(*caller) { must(c.Unmarshal(data)) }).rate)
	}
	fmt.Printf("Decoding takes %.0f ns with msgpack and %.0f ns with CBOR.\n\n", 1e9/rates[0], 1e9/rates[1])
	if rates[0] > rates[1] {
		return codecs[0]
	}
	return codecs[1]
}
