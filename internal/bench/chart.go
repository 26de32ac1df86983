package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart's measures, in pixels.
const (
	namesWidth = 270
	panelWidth = 200
	longestBar = 125 // which leaves room for its label
	headHeight = 48
	rowHeight  = 26
)

// A panel has one bar for each contender.
type panel struct {
	title, note string
	size        func(pageResult) float64 // the bar's length, in any unit
	label       func(pageResult) string
}

func panels() []panel {
	return []panel{{
		title: "Mean page", note: "log scale, from 0.01 ms",
		size:  func(r pageResult) float64 { return max(0, math.Log10(r.page.Seconds()/10e-6)) },
		label: func(r pageResult) string { return milliseconds(r.page) },
	}, {
		title: "One Delete", note: "mean",
		size:  func(r pageResult) float64 { return r.delete.Seconds() },
		label: func(r pageResult) string { return milliseconds(r.delete) },
	}, {
		title: "Old rows read", note: "after the delete had returned",
		size:  func(r pageResult) float64 { return float64(r.oldRows) },
		label: func(r pageResult) string { return fmt.Sprint(r.oldRows) },
	}}
}

// drawChart draws the Pages table as SVG, with a row for each contender.
func drawChart(results []pageResult) []byte {
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13">
<rect width="%[1]d" height="%[2]d" fill="white"/>
<text x="%d" y="38" text-anchor="end" font-size="11" fill="#666">Shorter is better</text>
`, namesWidth+panelWidth*len(panels()), rowTop(len(results))+8, namesWidth-10)
	for i, r := range results {
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", namesWidth-10, rowTop(i)+17, html.EscapeString(r.name))
	}
	for i, p := range panels() {
		svg = p.draw(svg, namesWidth+panelWidth*i, results)
	}
	return append(svg, "</svg>\n"...)
}

func rowTop(row int) int { return headHeight + rowHeight*row }

func (p panel) draw(svg []byte, left int, results []pageResult) []byte {
	svg = fmt.Appendf(svg, `<text x="%d" y="22" font-weight="bold">%s</text><text x="%[1]d" y="38" font-size="11" fill="#666">%[3]s</text>`+"\n", left, p.title, p.note)
	svg = fmt.Appendf(svg, `<rect x="%d" y="%d" width="1" height="%d" fill="#bbb"/>`+"\n", left-1, headHeight, rowHeight*len(results))
	var greatest float64
	for _, r := range results {
		greatest = max(greatest, p.size(r))
	}
	for i, r := range results {
		width, colour := 0, "#9aa3ab"
		if strings.HasPrefix(r.name, "bestby") {
			colour = "#2b7bba"
		}
		if size := p.size(r); size > 0 {
			width = int(math.Ceil(longestBar * size / greatest))
			svg = fmt.Appendf(svg, `<rect x="%d" y="%d" width="%d" height="16" fill="%s"/>`, left, rowTop(i)+5, width, colour)
		}
		svg = fmt.Appendf(svg, `<text x="%d" y="%d">%s</text>`+"\n", left+width+6, rowTop(i)+17, p.label(r))
	}
	return svg
}
