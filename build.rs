fn main() {
    // `sqlx::migrate!` embeds this folder, and cannot tell cargo about a new file in it.
    println!("cargo:rerun-if-changed=migrations");
}
