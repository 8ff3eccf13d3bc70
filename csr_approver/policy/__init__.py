"""Policy files, their warnings, and the last good policy."""
