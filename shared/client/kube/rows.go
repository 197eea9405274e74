package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const tableMediaType = jsonMediaType + ";as=Table;g=meta.k8s.io;v=v1"

// ForEachRow calls visit with two string columns of each row of the Table representation (`kubectl get -o wide`). A row is
// much smaller than its object, and has some fields that the metadata lacks. Rows come from the watch cache and may be
// stale, so they only identify candidates.
func (r Resource[T, P]) ForEachRow(ctx context.Context, columns [2]string, visit func(first, second string)) error {
	list := r.newRequest(http.MethodGet, "list", "")
	// Only resourceVersion=0 prevents every server version from reading each object from etcd. The response is not
	// paginated.
	list.accept, list.query = tableMediaType, url.Values{"resourceVersion": {"0"}, "includeObject": {string(metav1.IncludeNone)}}
	result, err := r.client.sendWithRetry(ctx, list)
	if err != nil {
		return err
	}
	body, _ := result.Raw()
	if err := visitRows(json.NewDecoder(bytes.NewReader(body)), columns, visit); err != nil {
		return fmt.Errorf("%s: %w", list.operation, err)
	}
	return nil
}

// visitRows decodes one row at a time. The server sends columnDefinitions before rows.
func visitRows(table *json.Decoder, columns [2]string, visit func(first, second string)) error {
	var definitions []metav1.TableColumnDefinition
	if _, err := table.Token(); err != nil {
		return err
	}
	for {
		key, err := table.Token()
		switch {
		case err != nil:
		case key == "rows":
			return visitCells(table, definitions, columns, visit)
		case key == "columnDefinitions":
			err = table.Decode(&definitions)
		default:
			err = table.Decode(new(json.RawMessage))
		}
		if err != nil {
			return err
		}
	}
}

func visitCells(table *json.Decoder, definitions []metav1.TableColumnDefinition, columns [2]string, visit func(first, second string)) error {
	var columnIndexes [2]int
	for i, name := range columns {
		if columnIndexes[i] = slices.IndexFunc(definitions, func(definition metav1.TableColumnDefinition) bool { return definition.Name == name }); columnIndexes[i] < 0 {
			return fmt.Errorf("the server's table has no column %s", name)
		}
	}
	if start, err := table.Token(); start == nil { // rows is null
		return err
	}
	var row struct{ Cells []any }
	for table.More() {
		if err := table.Decode(&row); err != nil {
			return err
		}
		if len(row.Cells) != len(definitions) {
			return fmt.Errorf("a row has %d cells for %d columns", len(row.Cells), len(definitions))
		}
		visit(fmt.Sprint(row.Cells[columnIndexes[0]]), fmt.Sprint(row.Cells[columnIndexes[1]]))
	}
	return nil
}
