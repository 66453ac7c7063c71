//! Calendar time in the local zone.

pub struct LocalTime(libc::tm);

impl LocalTime {
    /// `seconds` count from the epoch.
    pub fn at(seconds: i64) -> Option<Self> {
        // SAFETY: all zeros is a valid `tm`, and both pointers are to live values.
        unsafe {
            let mut parts = std::mem::zeroed();
            (!libc::localtime_r(&seconds, &mut parts).is_null()).then_some(Self(parts))
        }
    }

    pub fn date(&self) -> String {
        let year = i64::from(self.0.tm_year) + 1900;
        format!("{year}-{:02}-{:02}", self.0.tm_mon + 1, self.0.tm_mday)
    }

    pub fn time_of_day(&self) -> String {
        format!("{:02}:{:02}:{:02}", self.0.tm_hour, self.0.tm_min, self.0.tm_sec)
    }

    pub fn zone(&self) -> String {
        let minutes = self.0.tm_gmtoff.abs() / 60;
        let sign = if self.0.tm_gmtoff < 0 { '-' } else { '+' };
        format!("{sign}{:02}{:02}", minutes / 60, minutes % 60)
    }
}
