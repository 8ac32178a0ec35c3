// Tell the server the browser's time zone. The login page does so before any time is shown.

document.cookie =
  `time_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=/admin/; max-age=31536000; samesite=lax` +
  (location.protocol === "https:" ? "; secure" : "");
