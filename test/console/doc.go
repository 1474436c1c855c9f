// Package console tests the web console in headless Chromium, under the build tag compat.
// With -screenshots DIR it saves a picture of each page, in each language.
package console
