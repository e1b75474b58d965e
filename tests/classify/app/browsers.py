"""Tabs of one browser profile. Playwright drives Chromium, and Selenium an ordinary Firefox."""

import contextlib
import json
import shutil

import pytest

from tests.helpers import wait_for

WIDTH, HEIGHT = 1200, 800


class Tab:
    def text(self, selector):
        return self.js(f"document.querySelector({json.dumps(selector)})?.textContent ?? ''")

    def count(self, selector):
        return self.js(f"document.querySelectorAll({json.dumps(selector)}).length")

    def shows(self, selector, text=""):
        wait_for(lambda: self.count(selector) and text in self.text(selector), 60)

    def press(self, *keys):
        """And wait until that is saved and shown."""
        for key in keys:
            if key == "Enter" and not self.count("dialog[open]"):
                self.shows("#go-on:enabled")
            self.key(key)
        wait_for(
            lambda: self.count("#grid[aria-busy=false]") and self.text("#saved") != "Saving…", 60
        )
        assert not self.js("window.faults")

    def begin(self):
        self.shows(".tile img")
        self.js("window.faults = []")
        for kind in ("error", "unhandledrejection", "securitypolicyviolation"):
            self.js(f"addEventListener('{kind}', (e) => window.faults.push(e.message ?? 1))")
        return self


class ChromiumTab(Tab):
    def __init__(self, page):
        self.js, self.key, self.click = page.evaluate, page.keyboard.press, page.click
        self.type, self.go = page.keyboard.insert_text, page.goto
        self.page = page


class FirefoxTab(Tab):
    def __init__(self, driver):
        driver.switch_to.new_window("tab")
        self._driver, self._handle = driver, driver.current_window_handle

    @property
    def driver(self):
        self._driver.switch_to.window(self._handle)
        return self._driver

    def js(self, code):
        return self.driver.execute_script(f"return {code}")

    def key(self, key):
        from selenium.webdriver import Keys

        names = {"Enter": Keys.RETURN, "Escape": Keys.ESCAPE, "ArrowRight": Keys.RIGHT}
        self.type(names.get(key, key))

    def type(self, text):
        from selenium.webdriver import ActionChains

        ActionChains(self.driver).send_keys(text).perform()

    def click(self, selector):
        self.driver.find_element("css selector", selector).click()

    def go(self, address):
        self.driver.get(address)


def _program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=_program("chromium"))
        profile = browser.new_context(viewport={"width": WIDTH, "height": HEIGHT})
        yield lambda: ChromiumTab(profile.new_page())


@contextlib.contextmanager
def firefox():
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.add_argument("--headless")
    service = webdriver.FirefoxService(_program("geckodriver"))
    with webdriver.Firefox(options, service) as driver:
        driver.set_window_size(WIDTH, HEIGHT + 100)
        yield lambda: FirefoxTab(driver)
