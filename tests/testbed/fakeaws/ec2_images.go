package fakeaws

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

func init() { registerOperation("ec2:DescribeImages", describeImages) }

// Image is an AMI. Only ID is required.
type Image struct {
	ID           string
	Name         string
	Description  string
	State        string // "available" unless set
	Architecture string // "x86_64" unless set
	Created      time.Time
	Deprecated   time.Time
	Tags         map[string]string
}

type catalogue struct{ images []Image }

// PutImage adds or replaces an AMI.
func (s *Server) PutImage(image Image) {
	image.Name = cmp.Or(image.Name, "image-"+image.ID)
	image.State = cmp.Or(image.State, "available")
	image.Architecture = cmp.Or(image.Architecture, "x86_64")
	image.Created = cmp.Or(image.Created, time.Now().Add(-24*time.Hour))
	s.RemoveImage(image.ID)
	s.mu.Lock()
	defer s.mu.Unlock()
	c := getState[catalogue](s)
	c.images = append(c.images, image)
}

// RemoveImage deregisters an AMI.
func (s *Server) RemoveImage(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := getState[catalogue](s)
	c.images = slices.DeleteFunc(c.images, func(i Image) bool { return i.ID == id })
}

type imageXML struct {
	ID           string   `xml:"imageId"`
	Name         string   `xml:"name"`
	Description  string   `xml:"description,omitempty"`
	State        string   `xml:"imageState"`
	Architecture string   `xml:"architecture"`
	Owner        string   `xml:"imageOwnerId"`
	Created      string   `xml:"creationDate"`
	Deprecated   string   `xml:"deprecationTime,omitempty"`
	Tags         []tagXML `xml:"tagSet>item"`
}

func imageTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}

func describeImages(s *Server, call *Call) (any, error) {
	filters, err := parseFilters(call, "image-id", "name", "state", "architecture")
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var out struct {
		Images []imageXML `xml:"imagesSet>item"`
	}
	ids := call.ListParam("ImageId")
	missing := slices.Clone(ids)
	for _, i := range getState[catalogue](s).images {
		missing = slices.DeleteFunc(missing, func(id string) bool { return id == i.ID })
		fields := map[string]string{"image-id": i.ID, "name": i.Name, "state": i.State, "architecture": i.Architecture}
		if (len(ids) == 0 || slices.Contains(ids, i.ID)) && matchesFilters(filters, i.Tags, func(name string) string { return fields[name] }) {
			out.Images = append(out.Images, imageXML{
				i.ID, i.Name, i.Description, i.State, i.Architecture, Account, imageTime(i.Created), imageTime(i.Deprecated), toTagSet(i.Tags),
			})
		}
	}
	if len(missing) > 0 {
		return nil, newBadRequest("InvalidAMIID.NotFound", "The image id '[%s]' does not exist", strings.Join(missing, ", "))
	}
	return out, nil
}
