package console

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/apogee-mq/apogee/admin"
)

func TestThousandsOfTopicsAreFilteredSortedAndPaged(t *testing.T) {
	var topics []admin.Topic
	for i := range 5000 {
		topics = append(topics, admin.Topic{Name: fmt.Sprintf("Topic-%04d", i), Messages: int64(i)})
	}
	for query, want := range map[string]string{
		"":                                 "Topic-0000, 50 rows, page 1 of 100",
		"page=-3&sort=nonsense":            "Topic-0000, 50 rows, page 1 of 100",
		"page=99999999999999999999":        "Topic-4950, 50 rows, page 100 of 100",
		"q=+topic-12&sort=messages&page=2": "Topic-1249, 50 rows, page 2 of 2",
		"q=4999":                           "Topic-4999, 1 rows, page 1 of 1",
	} {
		l := search(topics, must(url.ParseQuery(query)), func(t admin.Topic) string { return t.Name }, topicMeasures)
		if got := fmt.Sprintf("%s, %d rows, page %d of %d", l.Rows[0].Name, len(l.Rows), l.Page, l.Pages); got != want {
			t.Errorf("?%s: got %s, want %s", query, got, want)
		}
	}
}
