package outbox

import (
	"net/url"
	"strings"
)

// A claim that was made in an outbox is named for its path there, after a slash. No name in claimed/ has one.
func claimAt(path string) string { return "/" + path }
func pathOf(claim string) string { return claim[1:] }

var toFlatName = strings.NewReplacer("%", "%25", "/", "%2F")

// ListedClaim returns the name in claimed/ of any claim.
func ListedClaim(claim string) string {
	if !strings.HasPrefix(claim, "/") {
		return claim
	}
	return toFlatName.Replace(pathOf(claim))
}

// ClaimListedAs returns the claim of an outbox that would have a name in claimed/.
func ClaimListedAs(name string) (claim string, ok bool) {
	path, err := url.PathUnescape(name)
	return claimAt(path), err == nil && toFlatName.Replace(path) == name
}
