package main

import (
	"fmt"
	"html"
	"math"
)

// drawChart draws each ratio on a logarithmic scale, with its range.
func drawChart(results []result) []byte {
	const left, perDoubling, rowHeight, top = 400.0, 62.0, 20, 40
	x := func(ratio float64) float64 { return left + perDoubling*(2+max(-2, min(math.Log2(ratio), 5))) }
	bottom := top + rowHeight*len(results)
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="890" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="%.0f" y="16" font-weight="bold">How many times better bestby is than its best rival</text>
`, bottom+10, left)
	for ratio := 0.25; ratio <= 32; ratio *= 2 {
		svg = fmt.Appendf(svg, `<path d="M%.0f %dV%d" stroke="#ddd"/><text x="%.0[1]f" y="34" text-anchor="middle">%[4]g×</text>`+"\n", x(ratio), top, bottom, ratio)
	}
	for i, r := range results {
		y, colour := top+rowHeight*i+rowHeight/2, map[bool]string{true: "#2b7bba", false: "#d9822b"}[r.median >= 1]
		svg = fmt.Appendf(svg, `<text x="%.0f" y="%d" text-anchor="end">%s, against %s</text>`, left-8, y+4, html.EscapeString(r.row), html.EscapeString(r.rival))
		svg = fmt.Appendf(svg, `<path d="M%.1f %dH%.1f" stroke="%s" stroke-width="12"/>`, x(1), y, x(r.median), colour)
		svg = fmt.Appendf(svg, `<path d="M%.1f %dH%.1f" stroke="#222"/>`, x(r.least), y, x(r.greatest))
		svg = fmt.Appendf(svg, `<text x="%.1f" y="%d">%.2f×</text>`+"\n", x(max(1, r.greatest))+6, y+4, r.median)
	}
	return append(svg, "</svg>\n"...)
}
