package notify

import (
	"context"
	"encoding/json"
	"net/url"
	"strconv"
	"strings"

	"github.com/nicholas-fedor/shoutrrr/pkg/services/chat/telegram"

	"github.com/keepwatch/keepwatch/plugin/alert/internal/post"
)

// sendToTelegram stands in for shoutrrr's own sending, which reports success when
// Telegram cannot be reached. The text is plain, whatever the URL's parsemode.
func sendToTelegram(ctx context.Context, c *telegram.Config, text string) error {
	api := &url.URL{Scheme: "https", Host: "api.telegram.org", Path: "/bot" + c.Token + "/sendMessage"}
	for _, chat := range c.Chats {
		id, thread, _ := strings.Cut(chat, ":")
		message := telegram.SendMessagePayload{
			ID: id, Text: strings.TrimSpace(c.Title + "\n" + text), DisablePreview: !c.Preview, DisableNotification: !c.Notification,
		}
		if n, err := strconv.Atoi(thread); err == nil {
			message.MessageThreadID = &n
		}
		body, err := json.Marshal(message)
		if err != nil {
			return err
		}
		if err := post.JSON(ctx, api, body, nil); err != nil {
			return err
		}
	}
	return nil
}
