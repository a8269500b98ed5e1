// Package inert keeps text from being read as markup by a chat service.
//
// Each service has its own markup, and some have no way to escape it. So the characters
// that any of them acts on are replaced by ones that look alike.
package inert

import (
	"strings"
	"unicode"
)

const zeroWidthSpace = "\u200b"

var lookAlikes = strings.NewReplacer(
	"<", "‹", ">", "›", "&", "＆", // HTML, and Slack's <!channel>
	"*", "∗", "`", "ˋ", "~", "∼", "|", "∣", "[", "［", "]", "］", `\`, "∖",
	"@", "@"+zeroWidthSpace, // @everyone
	"://", ":"+zeroWidthSpace+"//", // a link
)

// Text returns s with nothing that could mention someone, format the message or make a
// link with a text of its own. Line breaks stay, and other control characters become spaces.
func Text(s string) string {
	runes := []rune(lookAlikes.Replace(s))
	inWord := func(i int) bool {
		return i >= 0 && i < len(runes) && (unicode.IsLetter(runes[i]) || unicode.IsDigit(runes[i]))
	}
	for i, r := range runes {
		switch {
		case r == '_' && (!inWord(i-1) || !inWord(i+1)): // as in pump_7, it is no markup
			runes[i] = '＿'
		case r == '#' && (i == 0 || runes[i-1] == '\n'):
			runes[i] = '＃'
		case r != '\n' && unicode.IsControl(r):
			runes[i] = ' '
		}
	}
	return string(runes)
}

var linkEscapes = strings.NewReplacer("@", "%40", "*", "%2A", "~", "%7E", "(", "%28", ")", "%29", "__", "%5F%5F")

// Link returns a URL that has no login, with what escaping for a URL leaves of markup escaped too.
func Link(url string) string { return linkEscapes.Replace(url) }
