// Package format holds the files that each stored format's first release wrote, and
// tests that this release opens them and finds all that they held. docs/format.md has
// the rule for changing a format.
//
// The servers run on the clock of testing/synctest, which always starts in 2000, so
// nothing in a fixture ever ages, falls due or expires unless a test lets it.
package format
