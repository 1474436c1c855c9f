// Package bytesize writes a number of bytes for people to read.
package bytesize

import "fmt"

// Format returns a text such as "512 B" or "1.5 MiB".
func Format(n int64) string {
	if n < 1024 {
		return fmt.Sprint(n, " B")
	}
	size, unit := float64(n)/1024, 0
	for ; size >= 1024; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTPE"[unit])
}
